"""A real gRPC server on loopback whose every stream runs a script."""

import json
import queue
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np

from seedbed_protos import actor_pb2 as pb
from seedbed_protos.channel import METHOD, PROTOCOL_VERSION, SERVER_OPTIONS, SERVICE
from seedbed_protos.rows import RowDecoder, encode_actions
from seedbed_protos.spec import EnvSpec


class Peer:
    """The learner's end of one stream. Its methods are generators, for `yield from`."""

    def __init__(self, requests, context):
        self.context, self._requests = context, requests
        self.hello = next(requests).hello
        self.training = self.hello.role == pb.ROLE_TRAINING
        self.rows = []

    def assign(self, env, envs=2, seed=1, **more):
        yield pb.LearnerMessage(
            assignment=pb.Assignment(
                **{"version": PROTOCOL_VERSION, "role": self.hello.role, **more},
                env_json=json.dumps({"id": env} if isinstance(env, str) else env),
                envs=envs,
                seed=seed,
            )
        )
        self.spec = EnvSpec.from_proto(next(self._requests).spaces)
        self._decoder = RowDecoder(self.spec, envs)
        self._receive()

    def act(self, steps=1):
        for _ in range(steps):
            actions = np.zeros((len(self.rows[-1]), *self.spec.actions.shape))
            yield pb.LearnerMessage(actions=encode_actions(self.spec, actions))
            self._receive()

    def end(self, outcome=pb.OUTCOME_FINISHED, reason="", redirect=""):
        yield pb.LearnerMessage(end=pb.End(outcome=outcome, reason=reason, redirect=redirect))

    def _receive(self):
        message = next(self._requests, None)
        if message is None:
            self.context.abort(grpc.StatusCode.CANCELLED, "the actor left")
        self.rows.append(self._decoder.decode(message.rows))


def training(env, steps=3, **assignment):
    """A script that plays each training group for a while, and wants no evaluation."""

    def script(peer):
        if peer.training:
            yield from peer.assign(env, **assignment)
            yield from peer.act(steps)
        yield from peer.end()

    return script


class ScriptedLearner:
    def __init__(self, script, port=0, options=(), credentials=None):
        self.peers, self._errors = [], queue.SimpleQueue()

        def play(requests, context):
            self.peers.append(peer := Peer(requests, context))
            try:
                yield from script(peer)
            except (AssertionError, ValueError) as error:
                self._errors.put(error)
                yield from peer.end(pb.OUTCOME_REFUSED, repr(error))

        handler = grpc.stream_stream_rpc_method_handler(
            play, pb.ActorMessage.FromString, pb.LearnerMessage.SerializeToString
        )
        self._server = grpc.server(
            ThreadPoolExecutor(16),
            [grpc.method_handlers_generic_handler(SERVICE, {METHOD: handler})],
            options=list((dict(SERVER_OPTIONS) | dict(options)).items()),
        )
        if credentials:
            self.port = self._server.add_secure_port(f"127.0.0.1:{port}", credentials)
        else:
            self.port = self._server.add_insecure_port(f"127.0.0.1:{port}")
        self.address = f"127.0.0.1:{self.port}"
        self._server.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.stop(None).wait()
        if not self._errors.empty():
            raise self._errors.get()
