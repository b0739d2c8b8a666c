"""Several learners, one per device, that train as one."""
