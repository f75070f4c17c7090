"""An index: items, their labels and their vectors. `index.Index` is the way in.

Only `snapshot` imports torch, and the others import it late, so that an edit starts at once.
"""
