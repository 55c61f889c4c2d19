"""A network's answer to one session as an ONNX graph, recorded from the code that trains and evaluates it."""
