"""Installs a package of conda-forge, as a script: SPEC, the folder to fill, and its final path.

The client checks each download against the hash in the channel's index, and runs no scripts.
Its downloads go into the working directory.
"""

import asyncio
import os
import sys
from pathlib import Path


async def install(spec: str, folder: str, final_path: str) -> None:
    import rattler  # It is only on this script's own path.

    mirror = os.environ.get("CONDA_CHANNEL_ALIAS")
    settings = rattler.ChannelConfig(f"{mirror.rstrip('/')}/") if mirror else None
    channel, machine = rattler.Channel("conda-forge", settings), rattler.VirtualPackage.detect()
    index = rattler.Gateway(cache_dir=Path.cwd() / "index")
    packages = await rattler.solve([channel], [spec], gateway=index, virtual_packages=machine)
    await rattler.install(
        packages,
        folder,
        cache_dir=Path.cwd() / "packages",
        alternative_target_prefix=final_path,
        execute_link_scripts=False,
        show_progress=False,
    )


if __name__ == "__main__":
    asyncio.run(install(*sys.argv[1:]))
