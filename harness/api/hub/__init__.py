"""Cases built from Hugging Face models. Nothing here imports transformers before it is needed."""
