"""The λ-discrepancy without a network: in closed form from a model, or as a test on sampled episodes."""
