"""The CPU kernels: the C++ in `csrc/`, and the Python that builds and calls it."""
