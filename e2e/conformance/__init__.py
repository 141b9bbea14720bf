"""Each kind of workload under its controller: the real one, and the sandbox's stand-in."""
