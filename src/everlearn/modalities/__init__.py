"""Images, texts and clips: how each is decoded, batched and varied."""
