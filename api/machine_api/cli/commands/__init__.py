"""These modules hold the commands. Each is a plain function that takes the `Shell`."""
