"""What happens around a compiled call. Only here are JAX's less stable corners used."""
