"""Hadoop YARN's formats: Yarnfiles and placement specs."""
