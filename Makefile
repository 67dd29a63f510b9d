# Every target makes the virtual environment that it needs, in .venv.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs pictures bench

demo: .venv/has-core
	mkdir -p demo
	$(BIN)/nearkin features examples/auto-mpg.csv --target mpg --ignore name --out demo/features.csv
	$(BIN)/nearkin evaluate examples/auto-mpg.csv --target mpg --ignore name
	$(BIN)/nearkin report examples/auto-mpg.csv --target mpg --label name --out demo/report.html

test: .venv/has-test
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The manual as a site, which opens at build/site/index.html. Any warning fails the build.
docs: .venv/has-docs
	rm -rf build/site docs/api
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs/site . build/site
	cp build/site/README.html build/site/index.html

# Each worked example draws its own pictures, so this runs the pages' Python.
pictures: .venv/has-test
	mkdir -p build/pictures
	set -e; for page in docs/example-*.md; do \
	  sed -n '/^```python$$/,/^```$$/{/^```/!p;}' $$page >build/pictures/page.py; \
	  (cd build/pictures && ../../$(BIN)/python page.py); \
	done
	cp build/pictures/*.png docs/pictures

# make bench runs all benchmarks; make bench ONLY=search runs one.
ONLY ?= lift valuation answers search jobs speed embeddings clusters cleaning reading dask_scaling
bench: .venv/has-bench
	set -e; for name in $(ONLY); do $(BIN)/python benchmarks/$$name.py; done

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/has-core: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	touch $@

.venv/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable ".[$*]"
	touch $@
