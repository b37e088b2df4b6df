PYTHON ?= python3
WORKERS ?= 2
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: install install-dev demo test lint docs

# What training and serving need.
install: .venv/.installed

# Also the test tools, and the libraries that the tests compare with.
install-dev: .venv/.installed-dev

.venv/bin/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | .venv/bin/pip
	.venv/bin/pip install --quiet -c constraints.txt -e .
	touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | .venv/bin/pip
	.venv/bin/pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@ .venv/.installed

demo: install
	.venv/bin/deepspeed launch/train.py --deepspeed_config configs/ds.json

# Each test file stays in one worker, so that the runs and launches that its tests share are made once.
test: install-dev
	.venv/bin/pytest -n $(WORKERS) --dist loadfile --no-loadscope-reorder

lint: install-dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports --no-logo

docs: install-dev
	.venv/bin/python docs/settings.py > docs/reference/settings.md
