# The learner's image with Ray, for every pod of rayjob.yaml. docs/ray.md has the commands.
FROM seedbed-learner:0.1.0
USER 0
# KubeRay's probes call wget.
RUN apt-get update && apt-get install --yes --no-install-recommends wget && rm -r /var/lib/apt/lists
RUN pip install --constraint /opt/seedbed/constraints.txt "ray[default]"
USER 10001
