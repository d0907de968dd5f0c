"""How kernels are compiled, threaded and vectorised."""
