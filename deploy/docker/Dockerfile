# Two images, built from the root of the checkout:
#   docker build -f deploy/docker/Dockerfile --target actor .
#   docker build -f deploy/docker/Dockerfile --target learner .    (also for replay shards)
# Dependencies come before the source, so that a change to the code does not fetch them again.

FROM python:3.11.13-slim-bookworm AS base
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore PYTHONUNBUFFERED=1
# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --create-home --uid 10001 seedbed && install -d -o seedbed -g seedbed /runs /work
WORKDIR /opt/seedbed
COPY constraints.txt ./

FROM base AS actor
ARG PACKAGES=""
COPY actor/requirements.txt ./
RUN pip install --constraint constraints.txt --requirement requirements.txt $PACKAGES
COPY . ./
RUN pip install --no-deps .
USER 10001
WORKDIR /work
CMD ["seedbed", "actor", "--help"]

FROM base AS learner
# The CPU build by default. Empty means pip's own index, whose build for Linux brings CUDA.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
# Without its dependencies, whose pinned versions that index may not have.
RUN pip install --constraint constraints.txt --no-deps ${TORCH_INDEX:+--index-url $TORCH_INDEX} torch
ARG PACKAGES=""
COPY pyproject.toml ./
RUN python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" > requirements.txt
RUN pip install --constraint constraints.txt --requirement requirements.txt $PACKAGES
COPY . ./
RUN pip install --no-deps .
USER 10001
WORKDIR /work
CMD ["seedbed", "--help"]
