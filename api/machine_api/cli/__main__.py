from machine_api.cli import main

main()
