"""Transformers in JAX, and their files on the Hugging Face Hub."""
