/* The handles that only Windows has. */
#include "conformance/suite.h"
#include "interop/windows/handles.h"

#include <stdio.h>
#include <wchar.h>

enum { BYTES = 8192 };

static berth_status import_named(berth_memory_type type, const char *name, uint32_t flags,
                                 berth_memory **memory) {
    return berth_memory_import(
        device, &(berth_memory_desc){sizeof(berth_memory_desc), type, flags, .name = name}, memory);
}

TEST(a_file_mapping_imports_by_its_name_and_with_few_rights) {
    const wchar_t *name = L"Local\\berth-test-\u00e9\u4e16";
    HANDLE mapping = CreateFileMappingW(INVALID_HANDLE_VALUE, NULL, PAGE_READWRITE, 0, BYTES, name);
    HANDLE opened = OpenFileMappingW(FILE_MAP_READ | FILE_MAP_WRITE, FALSE, name);
    berth_memory *by_name = NULL;
    berth_memory *by_handle = NULL;
    assert_ok(import_named(BERTH_MEMORY_SHARED_NAME, u8"Local\\berth-test-\u00e9\u4e16",
                           BERTH_MEMORY_SEALED, &by_name));
    assert_ok(import_fd(device, BERTH_MEMORY_OPAQUE_WIN32, number_of(opened), 0, 0, &by_handle));
    assert_int_equal(berth_memory_size(by_handle), BYTES);
    assert_same_pages(number_of(mapping), 0, by_name);
    assert_same_pages(number_of(mapping), 0, by_handle);
    berth_memory_release(by_name);
    berth_memory_release(by_handle);
    require(CloseHandle(mapping) && CloseHandle(opened));
    assert_fails(import_named(BERTH_MEMORY_SHARED_NAME, "berth-missing", 0, &by_name),
                 BERTH_SYSTEM_ERROR, "berth-missing");
    assert_fails(import_named(BERTH_MEMORY_SHARED_NAME, "\xff", 0, &by_name),
                 BERTH_INVALID_ARGUMENT, "not UTF-8");
    assert_fails(import_named(BERTH_MEMORY_SHARED_NAME, NULL, 0, &by_name), BERTH_INVALID_ARGUMENT,
                 "name");
    berth_memory_desc wide = {sizeof wide, BERTH_MEMORY_OPAQUE_WIN32, .pointer = (void *)name};
    assert_fails(berth_memory_import(device, &wide, &by_name), BERTH_INVALID_ARGUMENT,
                 "BERTH_MEMORY_SHARED_NAME");
}

TEST(a_file_imports_by_a_long_path_in_any_script) {
    wchar_t wide[2 * MAX_PATH] = L"\\\\?\\";
    char path[4 * MAX_PATH];
    size_t length = 4 + GetTempPathW(MAX_PATH, wide + 4);
    wmemset(wide + length, L'x', 240);
    wcscat(wide, L"\u00e9\u4e16");
    require(wcslen(wide + 4) > MAX_PATH);
    require(WideCharToMultiByte(CP_UTF8, 0, wide + 4, -1, path, sizeof path, NULL, NULL));
    HANDLE file =
        CreateFileW(wide, GENERIC_READ | GENERIC_WRITE, FILE_SHARE_READ | FILE_SHARE_WRITE, NULL,
                    CREATE_ALWAYS, FILE_FLAG_DELETE_ON_CLOSE, NULL);
    berth_memory *memory = NULL;
    assert_fails(import_named(BERTH_MEMORY_FILE_PATH, path, 0, &memory), BERTH_INVALID_ARGUMENT,
                 "is empty");
    HANDLE mapping = CreateFileMappingW(file, NULL, PAGE_READWRITE, 0, 1000, NULL);
    assert_fails(import_named(BERTH_MEMORY_FILE_PATH, path, BERTH_MEMORY_SEALED, &memory),
                 BERTH_INVALID_ARGUMENT, "not sealed");
    assert_ok(import_named(BERTH_MEMORY_FILE_PATH, path, 0, &memory));
    assert_int_equal(berth_memory_size(memory), 1000);
    assert_same_pages(number_of(mapping), 0, memory);
    berth_memory_release(memory);
    assert_refused(number_of(file), 0, 0, "a file mapping is needed");
    require(CloseHandle(mapping) && CloseHandle(file));
    assert_fails(import_named(BERTH_MEMORY_FILE_PATH, path, 0, &memory), BERTH_SYSTEM_ERROR,
                 "name \"");
}

TEST(a_mapping_whose_pages_may_be_missing_is_refused) {
    HANDLE mapping = CreateFileMappingW(INVALID_HANDLE_VALUE, NULL, PAGE_READWRITE | SEC_RESERVE, 0,
                                        BYTES, NULL);
    assert_refused(number_of(mapping), BYTES, 0, "SEC_RESERVE");
    require(CloseHandle(mapping));
}

int test_system_handles(void) {
    const struct CMUnitTest windows[] = {
        leak_checked(a_file_mapping_imports_by_its_name_and_with_few_rights),
        leak_checked(a_file_imports_by_a_long_path_in_any_script),
        leak_checked(a_mapping_whose_pages_may_be_missing_is_refused),
    };
    return is_gpu(device) ? 0 : cmocka_run_group_tests(windows, NULL, NULL);
}
