STOPS ?= 1000
SEED ?= 0

.PHONY: soak

soak: setup  ## Stop every kind of paid work, 1,000 times in all, and check each ledger against its bill
	$(BIN)/python -m tests.support.stopping $(STOPS) $(SEED)
