"""The program that runs on each node. Standard library only, Python 3.8+, shipped as one zip file.

Its rules are in `core`. The other modules drive them with threads, processes, files and sockets.
"""
