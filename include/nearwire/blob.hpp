// Large data, passed by handle.
#pragma once

#include "core.hpp"

namespace nearwire {

// array.hpp has these, and the functions that give them.
template <class T = void> class Array;
template <class T> class ArrayMut;
class ShapeView;

// Read-only bytes.
class BlobView {
public:
    explicit BlobView(const nw_blob *blob) noexcept : blob_(blob) {}
    [[nodiscard]] const nw_blob *get() const noexcept { return blob_; }
    explicit operator bool() const noexcept { return blob_ != nullptr; }

    [[nodiscard]] std::string_view bytes() const {
        const void *data = nullptr;
        const auto size = detail::get<std::size_t>(nw_blob_bytes, blob_, &data);
        return {static_cast<const char *>(data), size};
    }
    [[nodiscard]] bool is_array() const { return detail::get<bool>(nw_blob_is_array, blob_); }
    // Throws NW_WRONG_TYPE unless the elements are of T. With no T, they may have any type.
    template <class T = void> [[nodiscard]] Array<T> array() const;
    // The node that holds its pages, or -1.
    [[nodiscard]] std::int64_t node() const {
        return detail::get<std::int64_t>(nw_blob_node, blob_);
    }
    [[nodiscard]] detail::Owner<BlobView, nw_blob_free> clone() const;
    [[nodiscard]] detail::Owner<BlobView, nw_blob_free> slice(std::size_t offset,
                                                              std::size_t size) const;

private:
    const nw_blob *blob_;
};

using Blob = detail::Owner<BlobView, nw_blob_free>;

inline Blob BlobView::clone() const { return Blob(detail::get<nw_blob *>(nw_blob_clone, blob_)); }

inline Blob BlobView::slice(std::size_t offset, std::size_t size) const {
    return Blob(detail::get<nw_blob *>(nw_blob_slice, blob_, offset, size));
}

// A blob that is being written. It starts with leftovers.
class BlobMut {
public:
    [[nodiscard]] char *data() const noexcept { return static_cast<char *>(data_); }
    [[nodiscard]] std::size_t size() const noexcept { return size_; }
    [[nodiscard]] char *begin() const noexcept { return data(); }
    [[nodiscard]] char *end() const noexcept { return data() + size_; }

    // After this, it holds nothing.
    Blob freeze() { return freeze(size_); }
    Blob freeze(std::size_t size) {
        Blob frozen(detail::get<nw_blob *>(nw_blob_mut_freeze, blob_.get(), size));
        static_cast<void>(blob_.release());
        data_ = nullptr;
        size_ = 0;
        return frozen;
    }

private:
    friend class Pool;
    BlobMut(nw_blob_mut *blob, void *data, std::size_t size) noexcept
        : blob_(blob), data_(data), size_(size) {}

    detail::Handle<nw_blob_mut, nw_blob_mut_free> blob_;
    void *data_;
    std::size_t size_;
};

// As nw_pool_options.
struct PoolOptions {
    std::size_t align_bytes = 0;
    nw_placement placement = NW_PLACEMENT_DEFAULT;
    std::uint32_t node = 0;
    bool huge_pages = false;
    nw_when_full when_full = NW_WHEN_FULL_WAIT;
    Duration timeout{};
};

// A way to allocate blobs. It comes from Worker::pool.
class Pool {
public:
    explicit Pool(nw_pool *owned) noexcept : pool_(owned) {}
    [[nodiscard]] nw_pool *get() const noexcept { return pool_.get(); }

    [[nodiscard]] BlobMut allocate(std::size_t size) const {
        nw_blob_mut *blob = nullptr;
        void *data = detail::get<void *>(nw_pool_allocate, get(), size, &blob);
        return {blob, data, size};
    }
    [[nodiscard]] Blob copy(std::string_view bytes) const {
        BlobMut blob = allocate(bytes.size());
        bytes.copy(blob.data(), bytes.size());
        return blob.freeze();
    }

    // As in `pool.array<std::uint8_t>({1080, 1920, 3})`.
    template <class T>
    [[nodiscard]] ArrayMut<T> array(std::initializer_list<std::size_t> shape) const;
    template <class T> [[nodiscard]] ArrayMut<T> array(const ShapeView &shape) const;
    // An array of any type that nw_dtype takes, whose bytes are written as values of T.
    template <class T>
    [[nodiscard]] ArrayMut<T> array(std::initializer_list<std::size_t> shape,
                                    const Text &dtype) const;
    template <class T>
    [[nodiscard]] ArrayMut<T> array(const ShapeView &shape, const Text &dtype) const;

private:
    detail::Handle<nw_pool, nw_pool_free> pool_;
};

// A file or a descriptor to make blobs of.
class Backing {
public:
    static Backing file(const Text &path) {
        return Backing(detail::get<nw_backing *>(nw_backing_file, path.get()));
    }
    static Backing descriptor(int descriptor) {
        return Backing(detail::get<nw_backing *>(nw_backing_descriptor, descriptor));
    }
    [[nodiscard]] nw_backing *get() const noexcept { return backing_.get(); }

    [[nodiscard]] Blob blob() const {
        return Blob(detail::get<nw_blob *>(nw_backing_blob, get(), nullptr, nullptr));
    }

    // Calls `on_release(is_tainted)` when the blob is gone from every process, as nw_release_fn
    // says. Its exceptions are dropped.
    [[nodiscard]] Blob blob(std::function<void(bool)> on_release) const {
        using Callback = decltype(on_release);
        const nw_release_fn forward = [](void *data, bool is_tainted) noexcept {
            const std::unique_ptr<Callback> callback(static_cast<Callback *>(data));
            try {
                (*callback)(is_tainted);
            } catch (...) { // No caller is there to take it.
            }
        };
        auto callback = std::make_unique<Callback>(std::move(on_release));
        Blob blob(detail::get<nw_blob *>(nw_backing_blob, get(), forward, callback.get()));
        static_cast<void>(callback.release());
        return blob;
    }

private:
    explicit Backing(nw_backing *owned) noexcept : backing_(owned) {}

    detail::Handle<nw_backing, nw_backing_free> backing_;
};

} // namespace nearwire
