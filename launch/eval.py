"""`swsp eval` with the model and the queries shared among ranks: deepspeed launch/eval.py RUN [OPTIONS]"""

from dist_swsp.cli import evaluate

if __name__ == "__main__":
    evaluate()
