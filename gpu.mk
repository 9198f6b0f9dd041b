# Checks for a machine that has a GPU and a CUDA build of torch, but no network. See docs/kernels.md.

PYTHON ?= python3
# What such a machine tends to lack. Each package's own needs are listed too.
GPU_PACKAGES ?= gymnasium farama-notifications cloudpickle popgym minigrid pygame-ce
GPU_PYTHON_VERSION ?= 3.12
GPU_PLATFORMS ?= manylinux_2_28_x86_64 manylinux_2_17_x86_64 manylinux2014_x86_64
SANITIZER ?= compute-sanitizer
# Parts of the names of the kernels to sanitize.
GPU_KERNELS := lambda_returns resident_ wide_ piece_

GPU_SITE := $(CURDIR)/build/gpu-site
GPU_RUN := PYTHONUNBUFFERED=1 PYTHONPATH="$(CURDIR):$(GPU_SITE)$${PYTHONPATH:+:$$PYTHONPATH}"

.PHONY: gpu-wheels gpu-check gpu-present gpu-site gpu-tests gpu-benchmarks gpu-speed gpu-sanitize

# At the tested versions. pip takes no extras in a constraint.
gpu-wheels:
	rm -rf .wheels && mkdir .wheels
	sed -n 's/\[.*\]//; /^[^#]*==/p' requirements*.txt > .wheels/versions.txt
	$(PYTHON) -m pip download --quiet --dest .wheels --no-deps --only-binary=:all: \
		--python-version $(GPU_PYTHON_VERSION) $(addprefix --platform=,$(GPU_PLATFORMS)) \
		--constraint .wheels/versions.txt $(GPU_PACKAGES)
	@du -sh .wheels

# GPU time is scarce, so one failing part does not hide the others. The parts must not share the GPU.
gpu-check: gpu-present
	$(MAKE) -f gpu.mk --no-print-directory --keep-going -j1 PYTHON="$(PYTHON)" gpu-tests gpu-benchmarks gpu-speed gpu-sanitize

# Without this, every GPU test would skip and the check would pass.
gpu-present:
	@$(PYTHON) -c 'import sys, torch; torch.cuda.is_available() or sys.exit("gpu-check needs a CUDA GPU, and torch sees none.")'

# Only the packages that are missing, and into a folder of our own.
gpu-site:
	@rm -rf "$(GPU_SITE)"
	@missing=$$($(PYTHON) -c 'import sys, importlib.metadata as m; print(*(n for n in sys.argv[1:] if not any(m.distributions(name=n))))' $(GPU_PACKAGES)) || exit; \
	[ -z "$$missing" ] || $(PYTHON) -m pip --isolated install --quiet --disable-pip-version-check --no-index --no-deps \
		--no-compile --find-links .wheels --target "$(GPU_SITE)" $$missing \
		|| { echo "Run 'make gpu-wheels' where there is a network, and bring .wheels/ along." >&2; exit 1; }

# With -v, a run that is cut off has still named its failures.
gpu-tests: gpu-site
	$(GPU_RUN) $(PYTHON) -m pytest -m gpu -v -ra --continue-on-collection-errors

gpu-benchmarks: gpu-site
	$(GPU_RUN) $(PYTHON) -m benchmarks.kernels --device cuda

gpu-speed: gpu-site
	$(GPU_RUN) $(PYTHON) -m benchmarks.speed --device cuda --rounds 1 --scale 0.5 --no-start-up --output build/gpu-speed.json

# The start-up comparison launches every kernel on odd sizes. Torch's allocator would hide small overruns.
gpu-sanitize: gpu-site
	for tool in memcheck racecheck synccheck; do \
		$(GPU_RUN) PYTORCH_NO_CUDA_MEMORY_CACHING=1 $(SANITIZER) --tool $$tool --error-exitcode 1 \
			--report-api-errors no $(addprefix --kernel-name kns=,$(GPU_KERNELS)) $(PYTHON) -c \
			'import torch, agent.kernels as k; print(k.select_kernels(torch.device("cuda"), "compiled").summary)' \
			|| exit; \
	done
