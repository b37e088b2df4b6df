"""Train on any number of ranks: deepspeed launch/train.py --deepspeed_config configs/ds.json [OPTIONS]"""

from dist_swsp.cli import train

if __name__ == "__main__":
    train()
