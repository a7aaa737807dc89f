"""A bundle: the directory that training writes and the pipeline loads. It holds no pickle."""
