"""skorch nets. This package imports torch, so it is imported only for a net."""
