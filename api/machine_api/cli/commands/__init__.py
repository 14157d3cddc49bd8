"""The commands. Each is a plain function that takes the `Shell`."""
