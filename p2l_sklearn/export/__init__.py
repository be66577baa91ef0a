"""A fitted model in forms that need no p2l_sklearn: scikit-learn's own, and ONNX."""
