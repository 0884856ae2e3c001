"""An example HTTP service for the model in this folder. It has no authentication.

pip install onnxruntime regex aiohttp
python serve.py
curl http://127.0.0.1:8000/predict --json '{"examples": ["Dr. Ames left the U.S. on Monday."]}'
"""

import argparse
import asyncio
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from aiohttp import web
from elmo_onnx import Model


def make_app(model: Model, max_bytes: int) -> web.Application:
    # One prediction already uses every core, and taking turns bounds the memory.
    worker = ThreadPoolExecutor(1)

    async def predict(request: web.Request) -> web.Response:
        try:
            body = await request.json()
            if not (isinstance(body, dict) and isinstance(body.get("examples"), list)):
                raise ValueError('Send {"examples": [...]}.')
            found = await asyncio.wrap_future(worker.submit(model.predict, body["examples"]))
        except web.HTTPRequestEntityTooLarge:
            error = f"The request is over {max_bytes:,} bytes. Send fewer examples at once."
            return web.json_response({"error": error}, status=413)
        except (ValueError, LookupError, RecursionError) as error:  # bad JSON, or a bad example
            return web.json_response({"error": str(error)}, status=400)
        return web.json_response({"predictions": found})

    app = web.Application(client_max_size=max_bytes)
    app.add_routes([web.post("/predict", predict)])
    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--max_bytes", type=int, default=250_000, help="the largest request")
    flags = parser.parse_args()
    app = make_app(Model(Path(__file__).parent), flags.max_bytes)
    web.run_app(app, host=flags.host, port=flags.port)
