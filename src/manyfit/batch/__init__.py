"""The only place that compiles, tiles, threads and shards."""
