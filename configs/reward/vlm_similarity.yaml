# Zero-shot: how like a goal, in words or pictures, an image-text model finds the scene.
name: vlm_similarity
