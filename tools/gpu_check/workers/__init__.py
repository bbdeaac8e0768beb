"""The programs that the steps run, each in a process of its own."""
