from devkit.serving import use_build

use_build()
