"""The embedded model: finding its file, and serving it with llama.cpp."""
