# Collectors, evaluators and reward models as Ray actors, here or on a cluster.
name: ray
