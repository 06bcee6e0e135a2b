"""SimGrid's platform files, versions 3 to 4.1."""
