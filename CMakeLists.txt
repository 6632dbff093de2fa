# Composable Kernel's workflow: configure, then make an instance or a group. See docs/cmake.md.
cmake_minimum_required(VERSION 3.16)
project(tilewright LANGUAGES NONE)

if(NOT Python3_EXECUTABLE AND NOT DEFINED ENV{VIRTUAL_ENV} AND EXISTS "${CMAKE_CURRENT_SOURCE_DIR}/.venv/bin/python")
  set(Python3_EXECUTABLE "${CMAKE_CURRENT_SOURCE_DIR}/.venv/bin/python")
endif()
set(ENV{PYTHONSAFEPATH} 1) # CMake's probes must not import the current folder's modules
find_package(Python3 3.11 REQUIRED COMPONENTS Interpreter)

if(CMAKE_CURRENT_BINARY_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  message(FATAL_ERROR "Configuring here would overwrite the Makefile; use cmake -S . -B build")
endif()

set(TILEWRIGHT_OP pool CACHE STRING "pool, pool_backward, unpool, transpose or reduce")
set(GPU_TARGETS "" CACHE STRING "A list of sm_NN, gfxNNN or cpu; empty for this machine's")
set(SUPPORTED_GPU_TARGETS "" CACHE STRING "The same list; it wins over GPU_TARGETS")
set(gpu_targets "${GPU_TARGETS}")
if(NOT SUPPORTED_GPU_TARGETS STREQUAL "")
  set(gpu_targets "${SUPPORTED_GPU_TARGETS}")
  if(NOT GPU_TARGETS STREQUAL "" AND NOT GPU_TARGETS STREQUAL SUPPORTED_GPU_TARGETS)
    message(WARNING "GPU_TARGETS is ignored, since SUPPORTED_GPU_TARGETS is set")
  endif()
endif()
string(REPLACE ";" "," gpu_targets "${gpu_targets}")

# CK's first pooling engine starts its settings with POOL, and the merged one with POOLING.
string(TOUPPER "${TILEWRIGHT_OP}" prefixes)
if(TILEWRIGHT_OP STREQUAL "pool")
  list(APPEND prefixes POOLING)
endif()

# What make builds must be what was configured, so the commands get flags and none of these variables.
set(command "${CMAKE_COMMAND}" -E env)
foreach(prefix IN LISTS prefixes)
  set(${prefix}_DATATYPE "" CACHE STRING "Types, such as fp16;fp32; empty for the config's")
  set(${prefix}_REDUCE_OP "" CACHE STRING "Ops, such as max;avg; empty for the config's")
  set(${prefix}_CONFIG_FILE "" CACHE STRING "A config's path, or a shipped one's name; empty for the default")
  list(APPEND command --unset=${prefix}_DATATYPE --unset=${prefix}_REDUCE_OP --unset=${prefix}_CONFIG_FILE)
endforeach()

foreach(setting DATATYPE REDUCE_OP CONFIG_FILE)
  set(${setting} "")
  set(${setting}_from "")
  foreach(prefix IN LISTS prefixes)
    set(value "${${prefix}_${setting}}")
    if(NOT "$ENV{${prefix}_${setting}}" STREQUAL "")
      set(value "$ENV{${prefix}_${setting}}")
    endif()
    if(value STREQUAL "")
      continue()
    endif()
    if(NOT ${setting} STREQUAL "" AND NOT ${setting} STREQUAL value)
      message(FATAL_ERROR "POOL_${setting} and POOLING_${setting} have different values; set one to nothing")
    endif()
    set(${setting} "${value}")
    set(${setting}_from "${prefix}")
  endforeach()
endforeach()

# The merged engine has its own default types, and a plain `make` builds its instances.
set(everything benchmark_${TILEWRIGHT_OP}_all)
if("${DATATYPE_from};${REDUCE_OP_from};${CONFIG_FILE_from}" MATCHES "POOLING")
  set(everything benchmark_pooling_all)
endif()
if(CONFIG_FILE_from STREQUAL "POOLING" AND DATATYPE STREQUAL "")
  set(DATATYPE "fp8;fp16;fp32")
endif()
string(REPLACE ";" "," DATATYPE "${DATATYPE}")
string(REPLACE ";" "," REDUCE_OP "${REDUCE_OP}")

# Make configures again from another folder, so remember where a relative path was found.
foreach(folder "$ENV{PWD}" "${config_folder}" "${CMAKE_CURRENT_BINARY_DIR}" "${CMAKE_CURRENT_SOURCE_DIR}")
  if(NOT CONFIG_FILE STREQUAL "" AND NOT IS_ABSOLUTE "${CONFIG_FILE}" AND EXISTS "${folder}/${CONFIG_FILE}")
    set(CONFIG_FILE "${folder}/${CONFIG_FILE}")
    set(config_folder "${folder}" CACHE INTERNAL "")
  endif()
endforeach()

# The settings travel in a file, since no quoting carries every path through both CMake and make.
file(WRITE "${CMAKE_CURRENT_BINARY_DIR}/build_flags.txt" "${TILEWRIGHT_OP}\n--datatype=${DATATYPE}\n"
  "--reduce_op=${REDUCE_OP}\n--config_json=${CONFIG_FILE}\n--gpu_target=${gpu_targets}\n--working_path=.\n")
list(APPEND command "${Python3_EXECUTABLE}" -P -m tilewright build --flags_from build_flags.txt)

execute_process(COMMAND ${command} --list_make_targets WORKING_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}"
  RESULT_VARIABLE failed OUTPUT_VARIABLE targets ERROR_VARIABLE reason OUTPUT_STRIP_TRAILING_WHITESPACE)
if(failed)
  message(FATAL_ERROR "${reason}(run by ${Python3_EXECUTABLE}; -DPython3_EXECUTABLE names another)")
endif()
if(EXISTS "${CONFIG_FILE}" AND NOT CONFIG_FILE MATCHES "[];[$\"]")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${CONFIG_FILE}")
endif()

string(REPLACE "\n" ";" targets "${targets}")
foreach(target IN LISTS targets)
  add_custom_target(${target} COMMAND ${command} --make_target ${target} VERBATIM)
endforeach()
add_custom_target(tilewright ALL)
add_dependencies(tilewright ${everything})
list(LENGTH targets count)
message(STATUS "${reason}${count} benchmark targets; the target `help` lists them")
