"""What actors and the learner share: the wire protocol, its codecs and its limits."""
