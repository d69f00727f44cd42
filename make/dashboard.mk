.PHONY: screenshots

screenshots: setup  ## Redraw docs/images from real runs on the synthetic benchmark
	$(BIN)/python -m scripts.screenshots
