# Memory systems that do not install with pip. docs/reference/systems.md says what each needs.
.PHONY: cognee mem0-spacy agentos mastra-om hindsight hindsight-server test-systems test-metering

NODE_SYSTEMS := runner/recallboard_runner/memories/systems/bridged
CONDA ?= micromamba

agentos: .tools/agentos/installed
mastra-om: .tools/mastra-om/installed
hindsight: .tools/hindsight/installed
cognee: .tools/cognee/installed

# Only the SQLite driver may run an install script.
.tools/%/installed: $(NODE_SYSTEMS)/%/package.json
	mkdir -p $(@D)
	cp $< $(@D)
	cd $(@D) && npm install --ignore-scripts --no-audit --no-fund --no-package-lock
	cd $(@D) && if [ -d node_modules/better-sqlite3 ]; then npm rebuild better-sqlite3; fi
	touch $@

# Hindsight 1.2.0 cannot start with openai 3, so it has an environment of its own.
.tools/hindsight/installed: | $(BIN)/python
	$(CONDA) create -y -p $(abspath $(@D))/postgres -c conda-forge postgresql=18 pgvector=0.8
	$(BIN)/python -m venv $(@D)/venv
	$(@D)/venv/bin/pip install 'hindsight-api-slim[local-onnx]==1.2.0' 'openai<3'
	touch $@

# Cognee's pins conflict with ours.
.tools/cognee/installed: | $(BIN)/python
	$(BIN)/python -m venv $(@D)
	$(@D)/bin/pip install cognee==1.6.5
	touch $@

hindsight-server: .venv/.installed hindsight
	$(BIN)/python scripts/serve_hindsight.py

test-systems: setup cognee agentos mastra-om hindsight
	RECALLBOARD_TEST_SYSTEMS=1 $(BIN)/pytest tests/runner/systems

test-metering: setup cognee mastra-om
	$(BIN)/python scripts/local_model.py sh -c \
		'RECALLBOARD_TEST_MODEL_URL=$$OPENAI_BASE_URL $(BIN)/pytest -rP tests/runner/systems/test_real_model.py'

# spaCy's models are not on PyPI. Its own download is tried first, and then conda-forge's copy.
mem0-spacy: setup
	$(PIP) 'mem0ai[nlp]'
	$(BIN)/python -m spacy download en_core_web_sm || { \
		$(CONDA) create -y -p $(abspath .tools/spacy) -c conda-forge --no-deps spacy-model-en_core_web_sm=3.8 && \
		find .tools/spacy -name 'en_core_web_sm*' -prune -exec cp -r {} \
			"$$($(BIN)/python -c 'import site; print(site.getsitepackages()[0])')" \; ; }
