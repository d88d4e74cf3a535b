// The part of CANN's C interface that the simulated runtime has, with the real names and layout.
// The shim declares its own, so that a mistake in either shows.

#pragma once

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// NOLINTBEGIN(readability-identifier-naming): CANN's names.
typedef int aclError;

enum {
  ACL_SUCCESS = 0,
  ACL_ERROR_INVALID_PARAM = 100000,
  ACL_ERROR_UNINITIALIZE = 100001,
  ACL_ERROR_REPEAT_INITIALIZE = 100002,
  ACL_ERROR_INVALID_FILE = 100003,
  ACL_ERROR_PARSE_FILE = 100006,
  ACL_ERROR_INVALID_DUMP_CONFIG = 100009,
  ACL_ERROR_REPEAT_FINALIZE = 100037,
  ACL_ERROR_DUMP_ALREADY_RUN = 100044,
  ACL_ERROR_DUMP_NOT_RUN = 100045,
  ACL_ERROR_RT_INVALID_DEVICEID = 107001,
  ACL_ERROR_RT_CONTEXT_NULL = 107002,
  ACL_ERROR_RT_STREAM_CAPTURED = 107027,
  ACL_ERROR_INTERNAL_ERROR = 500000,
  ACL_ERROR_FAILURE = 500001,
};

typedef struct acldumpChunk {
  char fileName[4096];
  uint32_t bufLen;
  uint32_t isLastChunk;
  int64_t offset;
  int32_t flag;
  uint8_t dataBuf[];
} acldumpChunk;

typedef int32_t (*acldumpCallback)(const acldumpChunk* chunk, int32_t len);

// In libascendcl.so.
aclError aclInit(const char* config_path);
aclError aclFinalize(void);
aclError aclmdlInitDump(void);
aclError aclmdlSetDump(const char* config_path);
aclError aclmdlFinalizeDump(void);
aclError aclrtSetDevice(int32_t device);
aclError aclrtGetDevice(int32_t* device);
aclError aclrtGetDeviceCount(uint32_t* count);
aclError aclrtSynchronizeDevice(void);

// In libascend_dump.so.
aclError acldumpRegCallback(acldumpCallback callback, int32_t flag);
void acldumpUnregCallback(void);
// NOLINTEND(readability-identifier-naming)

#ifdef __cplusplus
}
#endif
