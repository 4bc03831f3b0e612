// direct3d.exe fxc|dxc FILE.hlsl...: compiles each as wgpu's DX12 back end would, and prints the time that it took.
// d3dcompiler_47.dll and dxcompiler.dll must be beside it.

#define COBJMACROS
#include <d3dcompiler.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

// MinGW has no header for DXC. These are the parts of its COM interfaces that one compilation needs.
typedef struct { const void *text; SIZE_T size; UINT encoding; } Source;
typedef struct Result { struct {
    void *unknown[3];
    HRESULT (*status)(struct Result *, HRESULT *);
    void *object;
    HRESULT (*errors)(struct Result *, ID3DBlob **);
} *methods; } Result;
typedef struct Compiler { struct {
    void *unknown[3];
    HRESULT (*compile)(struct Compiler *, const Source *, LPCWSTR *, UINT32, void *, const GUID *, Result **);
} *methods; } Compiler;
static const GUID COMPILER_CLASS = {0x73e22d93, 0xe6ce, 0x47f3, {0xb5, 0xbf, 0xf0, 0x66, 0x4f, 0x39, 0xc1, 0xb0}};
static const GUID COMPILER_3 = {0x228b4687, 0x5a6a, 0x4730, {0x90, 0x0c, 0x97, 0x02, 0xb2, 0x20, 0x3f, 0x54}};
static const GUID RESULT = {0x58346cda, 0xdde7, 0x4497, {0x94, 0x61, 0x6f, 0x87, 0xaf, 0x5e, 0x06, 0x59}};

static HRESULT fxc(const char *text, size_t size, ID3DBlob **errors) {
    pD3DCompile compile = (pD3DCompile)GetProcAddress(LoadLibraryA("d3dcompiler_47.dll"), "D3DCompile");
    ID3DBlob *code;
    if (!compile) return E_NOTIMPL;
    return compile(text, size, "shader", NULL, NULL, "main", "cs_5_1", D3DCOMPILE_ENABLE_STRICTNESS, 0, &code, errors);
}

static HRESULT dxc(const char *text, size_t size, ID3DBlob **errors) {
    typedef HRESULT (*Create)(const GUID *, const GUID *, Compiler **);
    Create create = (Create)GetProcAddress(LoadLibraryA("dxcompiler.dll"), "DxcCreateInstance");
    LPCWSTR flags[] = {L"-E", L"main", L"-T", L"cs_6_2", L"-HV", L"2018", L"-no-warnings", L"-Ges"};
    Compiler *compiler;
    Result *result;
    if (!create || FAILED(create(&COMPILER_CLASS, &COMPILER_3, &compiler))) return E_NOTIMPL;
    Source source = {text, size, CP_UTF8};
    HRESULT status = compiler->methods->compile(compiler, &source, flags, ARRAYSIZE(flags), NULL, &RESULT, &result);
    if (FAILED(status)) return status;
    result->methods->status(result, &status);
    result->methods->errors(result, errors);
    return status;
}

int main(int count, char **arguments) {
    static char text[1 << 22];
    int passed = 0;
    for (int i = 2; i < count; i++) {
        FILE *file = fopen(arguments[i], "rb");
        if (!file) return perror(arguments[i]), 1;
        size_t size = fread(text, 1, sizeof text, file);
        fclose(file);
        ID3DBlob *errors = NULL;
        clock_t start = clock();
        HRESULT status = (strcmp(arguments[1], "fxc") ? dxc : fxc)(text, size, &errors);
        double seconds = (double)(clock() - start) / CLOCKS_PER_SEC;
        printf("%-6s %5.1f s  %s\n", SUCCEEDED(status) ? "ok" : "FAILED", seconds, arguments[i]);
        if (SUCCEEDED(status)) passed++;
        else if (errors) printf("%.*s\n", (int)ID3D10Blob_GetBufferSize(errors), (char *)ID3D10Blob_GetBufferPointer(errors));
        fflush(stdout);
    }
    printf("%s: %d of %d pass\n", arguments[1], passed, count - 2);
    return passed == 0 || passed < count - 2;
}
