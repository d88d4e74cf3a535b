/* This is the LD_PRELOAD shim. In a Python process it waits for a framework to be imported, or
 * for msprobe to be looked for, and then runs the package's _preload.py. In any other process it
 * does nothing until the program makes one of the calls in acl_calls.c.
 *
 * CPython's functions are weak references, so one build serves every version, whether libpython
 * is shared or linked into the program. */
#define _GNU_SOURCE /* NOLINT(*-identifier*): for dl_iterate_phdr. */
#include "hooks/preload/preload.h"

#include <limits.h>
#include <link.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* NOLINTBEGIN(readability-identifier-naming): CPython's names. */
typedef struct PyObject PyObject;
typedef struct {
  void* context;
  void* (*malloc)(void* context, size_t size);
  void* (*calloc)(void* context, size_t count, size_t size);
  void* (*realloc)(void* context, void* block, size_t size);
  void (*free)(void* context, void* block);
} PyMemAllocatorEx;
enum { PYMEM_DOMAIN_RAW = 0, Py_file_input = 257 };

#define WEAK __attribute__((weak, visibility("default")))
WEAK int PySys_AddAuditHook(int (*hook)(const char*, PyObject*, void*), void* data);
WEAK void PyMem_GetAllocator(int domain, PyMemAllocatorEx* allocator);
WEAK void PyMem_SetAllocator(int domain, PyMemAllocatorEx* allocator);
WEAK PyObject* PyTuple_GetItem(PyObject* tuple, ptrdiff_t index);
WEAK const char* PyUnicode_AsUTF8(PyObject* text);
WEAK PyObject* PyImport_GetModuleDict(void);
WEAK PyObject* PyDict_GetItemString(PyObject* dict, const char* key);
WEAK PyObject* PyEval_GetBuiltins(void);
WEAK PyObject* Py_BuildValue(const char* format, ...);
WEAK PyObject* PyRun_StringFlags(const char* code, int start, PyObject* globals, PyObject* locals,
                                 void* flags);
WEAK void Py_DecRef(PyObject* object);
WEAK void PyErr_Clear(void);
/* NOLINTEND(readability-identifier-naming) */

static const char* const kFrameworks[] = {"torch", "mindspore"};
enum { kFrameworkCount = sizeof kFrameworks / sizeof kFrameworks[0] };

/* With a framework's name, this code has _preload.py follow that framework. With None, it adds a
 * finder that asks _preload.py about msprobe, and imports nothing until then. This library is
 * <package>/lib/libtensortap_preload.so. */
static const char kBootstrap[] =
    "import sys\n"
    "def ask(function, argument):\n"
    "    import os\n"
    "    file = os.path.join(os.fsdecode(library).rsplit('/', 2)[0], '_preload.py')\n"
    "    names = {'__file__': file}\n"
    "    try:\n"
    "        with open(file, 'rb') as source:\n"
    "            exec(compile(source.read(), file, 'exec'), names)\n"
    "    except Exception as error:\n"
    "        print('tensortap: nothing will be recorded: %s. Preload the library where it is '\n"
    "              'installed, as `tensortap preload-path` prints it.' % error, file=sys.stderr)\n"
    "        return None\n"
    "    return names[function](argument)\n"
    "class MsprobeAliasFinder:\n"
    "    @staticmethod\n"
    "    def find_spec(name, path=None, target=None):\n"
    "        return ask('find_alias', name) if name.partition('.')[0] == 'msprobe' else None\n"
    "if framework is None:\n"
    "    sys.meta_path.insert(0, MsprobeAliasFinder)\n"
    "else:\n"
    "    ask('follow', framework)\n";

static char library_path[PATH_MAX];
static bool has_bootstrapped;
static bool has_finder;
static bool is_followed[kFrameworkCount];

bool PythonFollowsTraining(void) { return has_bootstrapped; }

/* CPython allocates the audit hook's entry now and frees it at exit. By then, -X dev or
 * PYTHONMALLOC may have installed a debugging allocator, which aborts on a block that isn't its
 * own. So we supply this buffer as the entry, and skip it when it is freed. */
static max_align_t hook_entry[4];
static PyMemAllocatorEx pythons_allocator;

static void* LendEntry(void* context, size_t size) {
  (void)context;
  return size <= sizeof hook_entry ? hook_entry : NULL;
}

static void FreeAllButEntry(void* context, void* block) {
  if (block != hook_entry) pythons_allocator.free(context, block);
}

static void SpareEntry(void) {
  PyMem_GetAllocator(PYMEM_DOMAIN_RAW, &pythons_allocator);
  PyMemAllocatorEx sparing = pythons_allocator;
  sparing.free = FreeAllButEntry;
  PyMem_SetAllocator(PYMEM_DOMAIN_RAW, &sparing);
}

static const char* ImportedName(PyObject* arguments) {
  PyObject* const name = PyTuple_GetItem(arguments, 0);
  const char* const text = name == NULL ? NULL : PyUnicode_AsUTF8(name);
  if (text == NULL) PyErr_Clear();
  return text == NULL ? "" : text;
}

/* Returns whether the interpreter is ready and is about to run the first code that isn't its own.
 * The finder can't wait for an import of msprobe, because importlib.util.find_spec raises no audit
 * event. An embedded interpreter raises only the first of these events, and one that was started
 * with -S raises only the second. */
static bool IsAboutToRun(const char* event, PyObject* arguments) {
  static const char kRun[] = "cpython.run_";
  return (strcmp(event, "import") == 0 && strcmp(ImportedName(arguments), "site") == 0) ||
         strncmp(event, kRun, sizeof kRun - 1) == 0;
}

/* Returns whether a submodule of the framework is being imported, at which point the framework
 * is in sys.modules and still running. The framework's own import can't be used, because
 * importlib.import_module raises no audit event for it. */
static bool ImportsPartOf(const char* framework, PyObject* arguments) {
  const char* const text = ImportedName(arguments);
  const size_t length = strlen(framework);
  return strncmp(text, framework, length) == 0 && text[length] == '.' &&
         PyDict_GetItemString(PyImport_GetModuleDict(), framework) != NULL;
}

/* `framework` may be null. Returns false with an exception set, such as KeyboardInterrupt, for the
 * import to raise. */
static bool Bootstrap(const char* framework) {
  PyObject* const globals = Py_BuildValue("{sOsyss}", "__builtins__", PyEval_GetBuiltins(),
                                          "library", library_path, "framework", framework);
  if (globals == NULL) return false;
  PyObject* const result = PyRun_StringFlags(kBootstrap, Py_file_input, globals, globals, NULL);
  Py_DecRef(result);
  Py_DecRef(globals);
  return result != NULL;
}

static int OnAuditEvent(const char* event, PyObject* arguments, void* data) {
  (void)data;
  if (event[0] == 'c' && strcmp(event, "cpython._PySys_ClearAuditHooks") == 0) SpareEntry();
  if (!has_finder && IsAboutToRun(event, arguments)) {
    has_finder = true;
    if (!Bootstrap(NULL)) return -1;
  }
  if (strcmp(event, "import") != 0) return 0;
  for (int index = 0; index < kFrameworkCount; ++index) {
    if (is_followed[index] || !ImportsPartOf(kFrameworks[index], arguments)) continue;
    has_bootstrapped = is_followed[index] = true;
    return Bootstrap(kFrameworks[index]) ? 0 : -1;
  }
  return 0;
}

static int FindLibrary(struct dl_phdr_info* library, size_t size, void* data) {
  (void)size;
  (void)data;
  for (int index = 0; index < library->dlpi_phnum; ++index) {
    const ElfW(Phdr)* const segment = &library->dlpi_phdr[index];
    const uintptr_t offset = (uintptr_t)kBootstrap - library->dlpi_addr - segment->p_vaddr;
    if (segment->p_type == PT_LOAD && offset < segment->p_memsz) {
      /* The path is resolved now, since it may be relative to a folder that the script will
       * leave. */
      return realpath(library->dlpi_name, library_path) != NULL ? 1 : -1;
    }
  }
  return 0;
}

const char* PreloadLibraryPath(void) {
  /* Another library's constructor may run before ours. */
  if (library_path[0] == '\0') dl_iterate_phdr(FindLibrary, NULL);
  return library_path;
}

__attribute__((constructor)) static void WaitForFramework(void) {
  if (dl_iterate_phdr(FindLibrary, NULL) != 1 || PySys_AddAuditHook == NULL) return;
  PyMemAllocatorEx original;
  PyMem_GetAllocator(PYMEM_DOMAIN_RAW, &original);
  PyMemAllocatorEx lending = original;
  lending.malloc = LendEntry;
  PyMem_SetAllocator(PYMEM_DOMAIN_RAW, &lending);
  PySys_AddAuditHook(OnAuditEvent, NULL);
  PyMem_SetAllocator(PYMEM_DOMAIN_RAW, &original);
}
