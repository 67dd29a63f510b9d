"""Compilation, vector instructions, threads and progress: what every kernel runs on."""
