"""SBX, which is Stable-Baselines3 compiled by JAX: w5 SAC HalfCheetah."""

from sbx import SAC

from measure import Meter, make_parser
from sb3 import Tick, make_sac


def main() -> None:
    args = make_parser(__doc__, ["w5"]).parse_args()
    model = make_sac(SAC)
    model.learn(200)  # the first update compiles, which may take longer than the warm-up
    meter = Meter("sbx", args)
    model.learn(10**9, callback=Tick(meter), reset_num_timesteps=False)
    meter.report()


if __name__ == "__main__":
    main()
