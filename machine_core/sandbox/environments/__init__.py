"""An environment is built once on each host, kept in a cache, and given to each run under an overlay."""
