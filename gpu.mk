# Checks for a machine that has a GPU and a CUDA build of torch, but no network. See docs/kernels.md.

PYTHON ?= python3
# What such a machine tends to lack. Each package's own needs are listed too.
GPU_PACKAGES ?= gymnasium farama-notifications cloudpickle popgym minigrid pygame-ce pytest-instafail
GPU_PYTHON_VERSION ?= 3.12
GPU_PLATFORMS ?= manylinux_2_28_x86_64 manylinux_2_17_x86_64 manylinux2014_x86_64
SANITIZER ?= compute-sanitizer
# Parts of the names of the kernels to sanitize.
GPU_KERNELS := lambda_returns resident_ wide_ adam_ dense_rows run_loops

GPU_SITE := $(CURDIR)/build/gpu-site
GPU_RUN := PYTHONUNBUFFERED=1 PYTHONPATH="$(CURDIR):$(GPU_SITE)$${PYTHONPATH:+:$$PYTHONPATH}"

# The most valuable first. Each is a target of its own, and leaves its output in $(GPU_LOGS)/PART.log.
GPU_PARTS := gpu-test-tasks gpu-test-kernels gpu-test-training gpu-speed gpu-benchmarks gpu-test-memory \
	gpu-memcheck gpu-racecheck gpu-synccheck
GPU_LOGS ?= build/gpu-logs
GPU_SECONDS ?= 570
# Runs a part within its time. A part that is cut off fails, and its log ends at the test that was running.
GPU_PART = mkdir -p "$(GPU_LOGS)" && $(GPU_RUN) bash -o pipefail -c \
	'timeout --verbose -k 10 $(GPU_SECONDS) "$$@" 2>&1 </dev/null | tee "$(GPU_LOGS)/$@.log"' $@
GPU_TEST = $(GPU_PART) $(PYTHON) -m pytest -m gpu -v -ra --instafail --continue-on-collection-errors

.PHONY: gpu-wheels gpu-check gpu-present gpu-site gpu-tests gpu-sanitize $(GPU_PARTS)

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
	$(MAKE) -f gpu.mk --no-print-directory --keep-going -j1 PYTHON="$(PYTHON)" $(GPU_PARTS)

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

$(GPU_PARTS): gpu-present gpu-site
gpu-tests: $(filter gpu-test-%,$(GPU_PARTS))
gpu-sanitize: gpu-memcheck gpu-racecheck gpu-synccheck

gpu-test-tasks:
	$(GPU_TEST) tests/envs

gpu-test-kernels:
	$(GPU_TEST) tests/agent/kernels

# The memory tests are the slowest, so they have a part of their own.
gpu-test-training:
	$(GPU_TEST) --ignore tests/envs --ignore tests/agent/kernels -k "not fit_in_memory"

gpu-test-memory:
	$(GPU_TEST) tests/agent -k fit_in_memory

gpu-benchmarks:
	$(GPU_PART) $(PYTHON) -m benchmarks.kernels --device cuda

gpu-speed:
	$(GPU_PART) $(PYTHON) -m benchmarks.speed --device cuda --rounds 1 --scale 0.5 --no-start-up --output "$(GPU_LOGS)/speed.json"

# The start-up comparison launches every kernel on odd sizes. Torch's allocator would hide small overruns.
gpu-memcheck gpu-racecheck gpu-synccheck:
	$(GPU_PART) env PYTORCH_NO_CUDA_MEMORY_CACHING=1 $(SANITIZER) --tool $(@:gpu-%=%) --error-exitcode 1 \
		--report-api-errors no $(addprefix --kernel-name kns=,$(GPU_KERNELS)) $(PYTHON) -c \
		'import torch, lambda_discrepancy.agent.kernels as k; print(k.select_kernels(torch.device("cuda"), "compiled").summary)'
