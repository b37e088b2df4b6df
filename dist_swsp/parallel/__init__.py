"""Everything that knows about ranks. One process is the same code with a group of one."""
