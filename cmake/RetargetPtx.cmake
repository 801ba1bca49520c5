# Relabels PTX for Hopper. Old versions of clang do not know that target, and pass its instructions
# through as inline assembly.
file(READ ${FILE} text)
string(REGEX REPLACE "\n\\.version [0-9.]+\n\\.target sm_80\n" "\n.version 8.0\n.target sm_90a\n" text "${text}")
file(WRITE ${FILE} "${text}")
