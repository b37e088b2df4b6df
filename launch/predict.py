"""`swsp predict` with the model and the queries shared among ranks: deepspeed launch/predict.py RUN [OPTIONS]"""

from dist_swsp.cli import predict

if __name__ == "__main__":
    predict()
