"""Train a network on one task: the learner, its step, the loop and the optimisers."""
