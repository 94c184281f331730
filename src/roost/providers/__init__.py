"""Model providers: their wires, their prices and the embedded local model."""
