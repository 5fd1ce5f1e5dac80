# RL-VLM-F: fitted to a vision-language model's comparisons of pictures.
name: preference
