"""Which files are images, and how those of many bits, planes or channels become 8-bit RGB."""
